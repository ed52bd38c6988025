{{/* An argument for each secret that the user has not supplied. */}}
{{- define "nebula-mesh.secretsToMake" -}}
{{- range $name, $secret := .Values.secrets }}
{{- if not (or $secret.existingSecret (and (eq $name "postgresPassword") $.Values.externalPostgres.existingSecret)) }}
- --{{ eq $name "gatewayCertificate" | ternary "certificate" "random" }}={{ include "nebula-mesh.secretName" (list $ $name) }}/{{ $secret.key }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nebula-mesh.secrets" }}
serviceAccountName: {{ include "nebula-mesh.fullname" . }}-secrets
restartPolicy: Never
container:
  args:
    - secrets
    - --label=app.kubernetes.io/name={{ .Chart.Name }}
    - --label=app.kubernetes.io/part-of={{ include "nebula-mesh.fullname" . }}
    {{- include "nebula-mesh.secretsToMake" . | indent 4 }}
{{- end }}

{{- if include "nebula-mesh.secretsToMake" . }}
{{- $name := printf "%s-secrets" (include "nebula-mesh.fullname" .) }}
{{- $events := "pre-install,pre-upgrade" }}
{{- include "nebula-mesh.job" (list . "secrets" $events) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nebula-mesh.metadata" (list . "secrets") | nindent 2 }}
  {{- include "nebula-mesh.hook" (list $events -1) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "nebula-mesh.metadata" (list . "secrets") | nindent 2 }}
  {{- include "nebula-mesh.hook" (list $events -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
