{{- define "nebula-mesh.controlplane" }}
{{- $external := .Values.externalPostgres }}
container:
  args: [controlplane]
  env:
    {{- include "nebula-mesh.serviceEnv" . | nindent 4 }}
    - {name: NEBULA_LIFETIME_MS, value: {{ include "nebula-mesh.number" .Values.controlplane.lifetimeMs }}}
    - {name: NEBULA_START_GRACE_MS, value: {{ include "nebula-mesh.number" .Values.controlplane.startGraceMs }}}
    - {name: NEBULA_DATABASE_WAIT_SECONDS, value: "300"}
    {{- if $external.existingSecret }}
    - name: NEBULA_DATABASE_URL
      valueFrom:
        secretKeyRef: {name: {{ $external.existingSecret | quote }}, key: {{ $external.key | quote }}}
    {{- else }}
    - name: NEBULA_DATABASE_URL
      value: postgres://nebula@{{ include "nebula-mesh.fullname" . }}-postgres/nebula?connect_timeout=1
    - name: PGPASSWORD
      valueFrom:
        {{- include "nebula-mesh.postgresPassword" . | nindent 8 }}
    {{- end }}
    {{- if $external.ca.existingSecret }}
    - {name: PGSSLROOTCERT, value: /etc/nebula-mesh/postgres/ca.crt}
    - {name: PGSSLMODE, value: verify-full}
    {{- end }}
  ports:
    - {name: api, containerPort: 7080, protocol: TCP}
    {{- include "nebula-mesh.metricsPort" . | nindent 4 }}
  volumeMounts:
    {{- include "nebula-mesh.secretsMount" . | nindent 4 }}
    {{- if $external.ca.existingSecret }}
    - {name: postgres-ca, mountPath: /etc/nebula-mesh/postgres, readOnly: true}
    {{- end }}
  {{- include "nebula-mesh.probes" . | nindent 2 }}
  # The Service forgets this pod before its streams close, so that none reconnects to a dead address.
  lifecycle:
    preStop:
      sleep: {seconds: 3}
volumes:
  {{- include "nebula-mesh.secretsVolume" (list . "meshToken") | nindent 2 }}
  {{- if $external.ca.existingSecret }}
  - name: postgres-ca
    secret:
      secretName: {{ $external.ca.existingSecret | quote }}
      items: [{key: {{ $external.ca.key | quote }}, path: ca.crt}]
  {{- end }}
{{- end -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nebula-mesh.metadata" (list . "controlplane") | nindent 2 }}
spec:
  replicas: {{ .Values.controlplane.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "nebula-mesh.selector" (list . "controlplane") | nindent 6 }}
  template:
    {{- include "nebula-mesh.pod" (list . "controlplane" "controlplane" "nebula-mesh.controlplane") | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "nebula-mesh.metadata" (list . "controlplane") | nindent 2 }}
spec:
  selector:
    {{- include "nebula-mesh.selector" (list . "controlplane") | nindent 4 }}
  ports:
    - {name: api, port: 7080, targetPort: api, protocol: TCP}
