{{- /* Workers need none: an evicted worker hands its containers over. Nor could one help a single Postgres. */}}
{{- if .Values.podDisruptionBudgets.enabled }}
{{- range list "controlplane" "gateway" "operator" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "nebula-mesh.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nebula-mesh.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
