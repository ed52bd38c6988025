{{- define "nebula-mesh.worker" }}
container:
  args: [arena]
  env:
    {{- include "nebula-mesh.serviceEnv" . | nindent 4 }}
    - {name: NEBULA_SHADOW_PORT, value: "7101"}
    - {name: NEBULA_DRAIN_TIMEOUT_SECONDS, value: {{ sub .Values.worker.terminationGracePeriodSeconds 5 | quote }}}
  ports:
    - {name: mesh, containerPort: 7100, protocol: UDP}
    - {name: shadow, containerPort: 7101, protocol: TCP}
    {{- include "nebula-mesh.metricsPort" . | nindent 4 }}
  volumeMounts:
    {{- include "nebula-mesh.secretsMount" . | nindent 4 }}
  {{- include "nebula-mesh.probes" . | nindent 2 }}
volumes:
  {{- include "nebula-mesh.secretsVolume" (list . "meshToken") | nindent 2 }}
{{- end }}

{{- define "nebula-mesh.operator" }}
serviceAccountName: {{ include "nebula-mesh.fullname" . }}-operator
container:
  args: [operator]
  env:
    {{- include "nebula-mesh.serviceEnv" . | nindent 4 }}
    - name: NEBULA_WORKER_TEMPLATE
      {{- /* Doubled, so that the kubelet leaves any $(NAME) in it for the worker's own pod. */}}
      value: {{ include "nebula-mesh.pod" (list . "worker" "worker" "nebula-mesh.worker") | fromYaml | toJson | replace "$" "$$" | toJson }}
  ports:
    {{- include "nebula-mesh.metricsPort" . | nindent 4 }}
  volumeMounts:
    {{- include "nebula-mesh.secretsMount" . | nindent 4 }}
  {{- include "nebula-mesh.probes" . | nindent 2 }}
volumes:
  {{- include "nebula-mesh.secretsVolume" (list . "meshToken") | nindent 2 }}
{{- end }}

{{- $name := printf "%s-operator" (include "nebula-mesh.fullname" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nebula-mesh.metadata" (list . "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "nebula-mesh.selector" (list . "operator") | nindent 6 }}
  template:
    {{- include "nebula-mesh.pod" (list . "operator" "operator" "nebula-mesh.operator") | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nebula-mesh.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nebula-mesh.metadata" (list . "operator") | nindent 2 }}
rules:
  - apiGroups: [nebula.mesh]
    resources: [worlds, workerpools]
    verbs: [get, list, watch]
  - apiGroups: [nebula.mesh]
    resources: [containerleases]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [nebula.mesh]
    resources: [worlds/status, workerpools/status, containerleases/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- with .Values.operator.prometheusSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "nebula-mesh.metadata" (list . "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
