# Health and metrics, and the pages, which need the Secret's METERTREE_TOKEN.
apiVersion: v1
kind: Service
metadata:
  name: metertree
  labels: &labels
    app.kubernetes.io/name: metertree
spec:
  selector: *labels
  ports:
    - { name: http, port: 6066, targetPort: http }
