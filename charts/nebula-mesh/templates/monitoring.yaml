{{- define "nebula-mesh.monitoringMetadata" -}}
{{- $metadata := include "nebula-mesh.metadata" (list (first .) "monitoring") | fromYaml }}
{{- merge $metadata (dict "labels" (last .).labels) | toYaml }}
{{- end }}

{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nebula-mesh.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nebula-mesh.releaseSelector" $ | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nebula-mesh.monitoringMetadata" (list $ .) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace "$namespace" $.Release.Namespace | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nebula-mesh.monitoringMetadata" (list $ .) | nindent 2 }}
data:
  nebula-mesh.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
