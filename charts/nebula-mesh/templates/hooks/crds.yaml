{{- define "nebula-mesh.crds" }}
serviceAccountName: {{ include "nebula-mesh.fullname" . }}-crds
restartPolicy: Never
container:
  args: [crds, --apply]
{{- end }}

{{- if .Values.crds.upgrade }}
{{- $account := printf "%s-crds" (include "nebula-mesh.fullname" .) }}
{{- $role := printf "%s-%s" .Release.Namespace $account }}
{{- include "nebula-mesh.job" (list . "crds" "pre-upgrade") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "nebula-mesh.labels" (list . "crds") | nindent 4 }}
  {{- include "nebula-mesh.hook" (list "pre-upgrade" -1) | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [containerleases.nebula.mesh, workerpools.nebula.mesh, worlds.nebula.mesh]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "nebula-mesh.labels" (list . "crds") | nindent 4 }}
  {{- include "nebula-mesh.hook" (list "pre-upgrade" -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
