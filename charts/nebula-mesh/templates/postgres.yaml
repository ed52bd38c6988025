{{- define "nebula-mesh.postgres" }}
container:
  image: {{ .Values.postgres.image | quote }}
  env:
    - {name: POSTGRES_USER, value: nebula}
    - {name: POSTGRES_DB, value: nebula}
    - name: POSTGRES_PASSWORD
      valueFrom:
        {{- include "nebula-mesh.postgresPassword" . | nindent 8 }}
    # A directory of its own, as Postgres must own it and the volume's root belongs to root.
    - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
  ports:
    - {name: postgres, containerPort: 5432, protocol: TCP}
  volumeMounts:
    - {name: data, mountPath: /var/lib/postgresql/data}
    - {name: run, mountPath: /var/run/postgresql}
    - {name: tmp, mountPath: /tmp}
  # Over TCP, which the server that runs the first-time setup does not listen on.
  readinessProbe:
    exec: {command: [pg_isready, -q, -h, 127.0.0.1, -U, nebula]}
    periodSeconds: 2
    timeoutSeconds: 5
volumes:
  - {name: run, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- if not .Values.postgres.persistence.enabled }}
  - {name: data, emptyDir: {}}
  {{- end }}
{{- end }}

{{- if not .Values.externalPostgres.existingSecret -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "nebula-mesh.metadata" (list . "postgres") | nindent 2 }}
spec:
  serviceName: {{ include "nebula-mesh.fullname" . }}-postgres
  replicas: 1
  selector:
    matchLabels:
      {{- include "nebula-mesh.selector" (list . "postgres") | nindent 6 }}
  template:
    {{- include "nebula-mesh.pod" (list . "postgres" "postgres" "nebula-mesh.postgres") | nindent 4 }}
  {{- with .Values.postgres.persistence }}
  {{- if .enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .size | quote }}}
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "nebula-mesh.metadata" (list . "postgres") | nindent 2 }}
spec:
  # Postgres refuses connections by itself until it is ready, and joins wait for every second added here.
  publishNotReadyAddresses: true
  selector:
    {{- include "nebula-mesh.selector" (list . "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres, protocol: TCP}
{{- end }}
