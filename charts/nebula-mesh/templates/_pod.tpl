{{/*
A pod template. Takes (list $ component section definition).

`definition` names a template that gives the pod's spec, with its one container under `container`. This adds
the user's settings from .Values.pods and from .Values.<section>.
*/}}
{{- define "nebula-mesh.pod" -}}
{{- $ := index . 0 }}
{{- $component := index . 1 }}
{{- $settings := mergeOverwrite (deepCopy $.Values.pods) (deepCopy (get $.Values (index . 2))) }}
{{- $spec := include (index . 3) $ | fromYaml }}
{{- with $spec.Error }}{{ fail . }}{{ end }}
{{- $selector := include "nebula-mesh.selector" (list $ $component) | fromYaml }}

{{- $container := merge $spec.container (dict "name" $component "image" (include "nebula-mesh.image" $)) }}
{{- $_ := set $container "imagePullPolicy" $.Values.image.pullPolicy }}
{{- $_ = set $container "terminationMessagePolicy" "FallbackToLogsOnError" }}
{{- $env := $settings.extraEnv | default list }}
{{- $overridden := list }}
{{- range $env }}{{ $overridden = append $overridden .name }}{{ end }}
{{- range reverse ($container.env | default list) }}
{{- if not (has .name $overridden) }}{{ $env = prepend $env . }}{{ end }}
{{- end }}
{{- $mounts := concat ($container.volumeMounts | default list) ($settings.extraVolumeMounts | default list) }}
{{- range $key, $value := dict "env" $env "volumeMounts" $mounts "resources" $settings.resources "securityContext" $settings.securityContext }}
{{- if $value }}{{ $_ = set $container $key $value }}{{ end }}
{{- end }}

{{- $spec = omit $spec "container" }}
{{- $_ = set $spec "containers" (prepend ($settings.sidecars | default list) $container) }}
{{- $_ = set $spec "automountServiceAccountToken" (hasKey $spec "serviceAccountName") }}
{{- /* A Service's variables would start with NEBULA_, like the flags'. */}}
{{- $_ = set $spec "enableServiceLinks" false }}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $selector) }}
{{- $optional := pick $settings "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "initContainers" "terminationGracePeriodSeconds" }}
{{- $_ = set $optional "securityContext" $settings.podSecurityContext }}
{{- $_ = set $optional "topologySpreadConstraints" ($settings.topologySpreadConstraints | default (list $spread)) }}
{{- $_ = set $optional "volumes" (concat ($spec.volumes | default list) ($settings.extraVolumes | default list)) }}
{{- range $key, $value := $optional }}
{{- if $value }}{{ $_ = set $spec $key $value }}{{ end }}
{{- end }}

{{- $metadata := dict "labels" (merge (deepCopy $selector) ($settings.podLabels | default dict)) }}
{{- with $settings.podAnnotations }}{{ $_ = set $metadata "annotations" . }}{{ end }}
{{- toYaml (dict "metadata" $metadata "spec" $spec) }}
{{- end }}

{{/* The variables of every service. */}}
{{- define "nebula-mesh.serviceEnv" -}}
- {name: NEBULA_ID, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
- {name: NEBULA_ADVERTISE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
- {name: NEBULA_URL, value: "http://{{ include "nebula-mesh.fullname" . }}-controlplane:7080"}
- {name: NEBULA_MESH_TOKEN_FILE, value: /etc/nebula-mesh/secrets/mesh-token}
- {name: NEBULA_LOG, value: {{ .Values.logLevel | quote }}}
{{- end }}

{{- define "nebula-mesh.secretsMount" -}}
- {name: secrets, mountPath: /etc/nebula-mesh/secrets, readOnly: true}
{{- end }}

{{- define "nebula-mesh.metricsPort" -}}
- {name: metrics, containerPort: 9100, protocol: TCP}
{{- end }}

{{- define "nebula-mesh.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}
