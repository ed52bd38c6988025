{{- if .Values.world.enabled -}}
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata:
  name: {{ .Values.world.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nebula-mesh.labels" (list . "world") | nindent 4 }}
spec:
  {{- /* As a default value, Helm would merge the arena's templates into every other world. */}}
  {{- .Values.world.spec | default (.Files.Get "files/world.yaml" | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- range $name, $spec := .Values.pools }}
{{- if kindIs "map" $spec }}
---
apiVersion: nebula.mesh/v1alpha1
kind: WorkerPool
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "nebula-mesh.labels" (list $ "pool") | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
