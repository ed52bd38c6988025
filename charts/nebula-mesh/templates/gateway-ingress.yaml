{{- with .Values.gateway.browsers }}
{{- if .ingress.host }}
{{- if not (and .enabled .addresses) }}
{{- fail "gateway.browsers.ingress needs gateway.browsers.enabled and gateway.browsers.addresses, as an Ingress carries no UDP" }}
{{- end }}
{{- with .ingress -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "nebula-mesh.metadata" (list $ "gateway") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "nebula-mesh.fullname" $ }}-gateway, port: {name: http}}
{{- end }}
{{- end }}
{{- end }}
