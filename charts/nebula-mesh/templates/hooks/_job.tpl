{{/* A hook's Job, with its account and its NetworkPolicy. Takes (list $ component events). */}}
{{- define "nebula-mesh.job" -}}
{{- $ := index . 0 }}
{{- $component := index . 1 }}
{{- $events := index . 2 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nebula-mesh.metadata" (list $ $component) | nindent 2 }}
  {{- include "nebula-mesh.hook" (list $events -1) | nindent 2 }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nebula-mesh.metadata" (list $ $component) | nindent 2 }}
  {{- include "nebula-mesh.hook" (list $events -1) | nindent 2 }}
spec:
  {{- include "nebula-mesh.networkPolicySpec" (list $ $component) | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nebula-mesh.metadata" (list $ $component) | nindent 2 }}
  {{- include "nebula-mesh.hook" (list $events 0) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    {{- include "nebula-mesh.pod" (list $ $component "jobs" (printf "nebula-mesh.%s" $component)) | nindent 4 }}
{{- end }}
