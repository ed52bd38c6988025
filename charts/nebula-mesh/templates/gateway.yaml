{{- define "nebula-mesh.gateway" }}
{{- $gateway := .Values.gateway }}
container:
  args: [gateway]
  env:
    {{- include "nebula-mesh.serviceEnv" . | nindent 4 }}
    - {name: NEBULA_SIGNING_KEY_FILE, value: /etc/nebula-mesh/secrets/signing-key}
    - {name: NEBULA_CERTIFICATE_FILE, value: /etc/nebula-mesh/secrets/gateway-certificate}
    - {name: NEBULA_REQUIRE_ENCRYPTION, value: {{ $gateway.requireEncryption | quote }}}
    - {name: NEBULA_GATEWAY_THREADS, value: {{ $gateway.threads | quote }}}
    {{- if not $gateway.anonymous }}
    - {name: NEBULA_NO_ANONYMOUS, value: "true"}
    {{- end }}
    - {name: NEBULA_DRAIN_TIMEOUT_SECONDS, value: {{ sub $gateway.terminationGracePeriodSeconds 5 | quote }}}
    {{- if not $gateway.browsers.enabled }}
    - {name: NEBULA_NO_BROWSERS, value: "true"}
    {{- end }}
    {{- with $gateway.browsers.addresses }}
    - {name: NEBULA_WEBRTC_ADDRESS, value: {{ join "," . | quote }}}
    {{- end }}
    {{- with $gateway.contentVersion }}
    - {name: NEBULA_CONTENT_VERSION, value: {{ include "nebula-mesh.number" . }}}
    {{- end }}
    {{- with $gateway.maxClients }}
    - {name: NEBULA_MAX_CLIENTS, value: {{ include "nebula-mesh.number" . }}}
    {{- end }}
    {{- with $gateway.oidc }}
    {{- range $name, $value := dict "OIDC_ISSUER" .issuer "OIDC_AUDIENCE" .audience "NAME_CLAIM" .nameClaim "FORWARD_CLAIMS" (join "," .forwardClaims) }}
    {{- if $value }}
    - {name: NEBULA_{{ $name }}, value: {{ $value | quote }}}
    {{- end }}
    {{- end }}
    {{- end }}
  ports:
    - name: game
      containerPort: 7000
      protocol: UDP
      {{- with $gateway.hostPort }}
      hostPort: {{ . }}
      {{- end }}
    - name: http
      containerPort: 7000
      protocol: TCP
      {{- if and $gateway.hostPort $gateway.browsers.enabled }}
      hostPort: {{ $gateway.hostPort }}
      {{- end }}
    {{- include "nebula-mesh.metricsPort" . | nindent 4 }}
  volumeMounts:
    {{- include "nebula-mesh.secretsMount" . | nindent 4 }}
  {{- include "nebula-mesh.probes" . | nindent 2 }}
volumes:
  {{- include "nebula-mesh.secretsVolume" (list . "meshToken" "signingKey" "gatewayCertificate") | nindent 2 }}
{{- end }}

{{- $gateway := .Values.gateway }}
{{- if not (or $gateway.anonymous $gateway.oidc.issuer) }}
{{- fail "nobody could join: gateway.anonymous is false, and gateway.oidc.issuer is empty" }}
{{- end }}
{{- if and $gateway.oidc.issuer (not $gateway.oidc.audience) }}
{{- fail "gateway.oidc.issuer needs gateway.oidc.audience" }}
{{- end -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nebula-mesh.metadata" (list . "gateway") | nindent 2 }}
spec:
  {{- if not $gateway.autoscaling.enabled }}
  replicas: {{ $gateway.replicas }}
  {{- end }}
  # A new gateway is in the Service everywhere before an old one sends its clients looking.
  minReadySeconds: 2
  strategy:
    {{- if $gateway.hostPort }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "nebula-mesh.selector" (list . "gateway") | nindent 6 }}
  template:
    {{- include "nebula-mesh.pod" (list . "gateway" "gateway" "nebula-mesh.gateway") | nindent 4 }}
---
{{- with $gateway.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "nebula-mesh.metadata" (list $ "gateway") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .type }}
  ipFamilyPolicy: PreferDualStack
  {{- if ne .type "ClusterIP" }}
  externalTrafficPolicy: {{ .externalTrafficPolicy }}
  {{- end }}
  {{- if eq .type "LoadBalancer" }}
  {{- with .loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- with .loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "nebula-mesh.selector" (list $ "gateway") | nindent 4 }}
  ports:
    - name: game
      port: {{ .port }}
      targetPort: 7000
      protocol: UDP
      {{- if and .nodePort (ne .type "ClusterIP") }}
      nodePort: {{ .nodePort }}
      {{- end }}
    {{- if or .http $gateway.browsers.enabled }}
    # Kubernetes gives both one node port, so a browser's UDP goes to the address that it dialled for HTTP.
    - name: http
      port: {{ .port }}
      targetPort: 7000
      protocol: TCP
      {{- if and .nodePort (ne .type "ClusterIP") }}
      nodePort: {{ .nodePort }}
      {{- end }}
    {{- end }}
{{- end }}
{{- with $gateway.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "nebula-mesh.metadata" (list $ "gateway") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "nebula-mesh.fullname" $ }}-gateway}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  {{- if .metrics }}
  metrics: {{ toJson .metrics }}
  {{- else }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
  {{- end }}
  {{- with .behavior }}
  behavior: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
