{{- define "nebula-mesh.test" }}
restartPolicy: Never
container:
  args:
    - bots
    - --gateway={{ include "nebula-mesh.fullname" . }}-gateway:{{ .Values.gateway.service.port }}
    - --count=2
    - --seconds=5
    - --encrypt
    {{- with .Values.gateway.contentVersion }}
    - --content-version={{ int64 . }}
    {{- end }}
{{- end }}

{{- /* Bots have no account with an issuer, so without anonymous play there is nothing that they could show. */}}
{{- if .Values.gateway.anonymous }}
{{- $pod := include "nebula-mesh.pod" (list . "test" "jobs" "nebula-mesh.test") | fromYaml }}
{{- $metadata := include "nebula-mesh.metadata" (list . "test") | fromYaml }}
{{- $hook := dict "annotations" (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") -}}
apiVersion: v1
kind: Pod
metadata:
  {{- merge $metadata $hook $pod.metadata | toYaml | nindent 2 }}
spec:
  {{- toYaml $pod.spec | nindent 2 }}
{{- end }}
