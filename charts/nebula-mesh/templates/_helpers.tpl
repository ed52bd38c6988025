{{/* Short enough for the longest suffix, and for the labels that a StatefulSet derives from its name. */}}
{{- define "nebula-mesh.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- .Values.fullnameOverride | default $name | trunc 43 | trimSuffix "-" }}
{{- end }}

{{- define "nebula-mesh.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ kindIs "float64" .tag | ternary (int64 .tag) .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "nebula-mesh.releaseSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ component). Pods carry only these, so a new chart version alone restarts none. */}}
{{- define "nebula-mesh.selector" -}}
{{ include "nebula-mesh.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "nebula-mesh.labels" -}}
{{- $ := first . -}}
{{ include "nebula-mesh.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "nebula-mesh.metadata" -}}
name: {{ include "nebula-mesh.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "nebula-mesh.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ key), with a key of .Values.secrets. */}}
{{- define "nebula-mesh.secretName" -}}
{{- $ := first . }}
{{- (get $.Values.secrets (last .)).existingSecret | default (printf "%s-%s" (include "nebula-mesh.fullname" $) (kebabcase (last .))) }}
{{- end }}

{{/* Takes (list $ key...). Whole volumes, unlike variables and subPaths, follow a Secret when it is rotated. */}}
{{- define "nebula-mesh.secretsVolume" -}}
{{- $ := first . -}}
- name: secrets
  projected:
    sources:
      {{- range rest . }}
      - secret:
          name: {{ include "nebula-mesh.secretName" (list $ .) | quote }}
          items: [{key: {{ (get $.Values.secrets .).key | quote }}, path: {{ kebabcase . }}}]
      {{- end }}
{{- end }}

{{- define "nebula-mesh.postgresPassword" -}}
secretKeyRef:
  name: {{ include "nebula-mesh.secretName" (list . "postgresPassword") | quote }}
  key: {{ .Values.secrets.postgresPassword.key | quote }}
{{- end }}

{{/* Takes (list events weight). */}}
{{- define "nebula-mesh.hook" -}}
annotations:
  helm.sh/hook: {{ first . }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* A number from a values file is a float, which `quote` would write as 1e+06. */}}
{{- define "nebula-mesh.number" -}}
{{ int64 . | quote }}
{{- end }}
