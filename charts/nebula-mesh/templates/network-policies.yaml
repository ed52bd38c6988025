{{/* Every flow within the release, from which both ends' rules are made. */}}
{{- define "nebula-mesh.flows" }}
- {from: [controlplane, gateway, operator, worker], to: controlplane, port: 7080, protocol: TCP}
- {from: [gateway, worker], to: worker, port: 7100, protocol: UDP}
- {from: [worker], to: worker, port: 7101, protocol: TCP}
- {from: [controlplane], to: worker, port: 9100, protocol: TCP}
- {from: [controlplane], to: gateway, port: 9100, protocol: TCP}
- {from: [controlplane], to: postgres, port: 5432, protocol: TCP}
- {from: [test], to: gateway, port: 7000, protocol: UDP}
{{- if .Values.gateway.browsers.enabled }}
- {from: [gateway], to: gateway, port: 7000, protocol: UDP}
{{- end }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "nebula-mesh.networkPolicySpec" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $policy := $.Values.networkPolicy }}
{{- $ingress := list }}
{{- $egress := list (dict "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP"))) }}

{{- range include "nebula-mesh.flows" $ | fromYamlArray }}
{{- $ports := list (pick . "port" "protocol") }}
{{- if eq .to $component }}
{{- $peers := list }}
{{- range .from }}
{{- $peers = append $peers (dict "podSelector" (dict "matchLabels" (include "nebula-mesh.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- $ingress = append $ingress (dict "from" $peers "ports" $ports) }}
{{- end }}
{{- if has $component .from }}
{{- $peer := dict "podSelector" (dict "matchLabels" (include "nebula-mesh.selector" (list $ .to) | fromYaml)) }}
{{- $egress = append $egress (dict "to" (list $peer) "ports" $ports) }}
{{- end }}
{{- end }}

{{- if has $component (list "controlplane" "gateway" "operator" "worker") }}
{{- $scrapers := $policy.metricsFrom | default (list (dict "namespaceSelector" dict)) }}
{{- $ingress = append $ingress (dict "from" $scrapers "ports" (list (dict "port" 9100 "protocol" "TCP"))) }}
{{- end }}
{{- $outside := list }}
{{- if eq $component "gateway" }}
{{- $ingress = append $ingress (dict "ports" (list (dict "port" 7000 "protocol" "UDP") (dict "port" 7000 "protocol" "TCP"))) }}
{{- if $.Values.gateway.oidc.issuer }}{{ $outside = list 443 }}{{ end }}
{{- else if eq $component "controlplane" }}
{{- with $policy.apiFrom }}
{{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 7080 "protocol" "TCP"))) }}
{{- end }}
{{- if $.Values.externalPostgres.existingSecret }}{{ $outside = list $.Values.externalPostgres.port }}{{ end }}
{{- else if has $component (list "operator" "secrets" "crds") }}
{{- $outside = $policy.apiServerPorts }}
{{- end }}
{{- range $outside }}
{{- $egress = append $egress (dict "ports" (list (dict "port" . "protocol" "TCP"))) }}
{{- end -}}

podSelector:
  matchLabels:
    {{- include "nebula-mesh.selector" . | nindent 4 }}
policyTypes: [Ingress, Egress]
{{- with $ingress }}
ingress:
  {{- toYaml . | nindent 2 }}
{{- end }}
egress:
  {{- concat $egress $policy.extraEgress | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- range list "controlplane" "gateway" "operator" "worker" "postgres" "test" }}
{{- if not (and (eq . "postgres") $.Values.externalPostgres.existingSecret) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nebula-mesh.metadata" (list $ .) | nindent 2 }}
spec:
  {{- include "nebula-mesh.networkPolicySpec" (list $ .) | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
