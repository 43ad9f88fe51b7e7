# Needs a ConfigMap and a Secret, both named sluice. docs/deploy.md says how to make them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice
  labels: {app.kubernetes.io/name: sluice}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sluice}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      # A stopping worker lets its calls end. Keep this a minute above the longest timeout, which is 10 minutes by default.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: sluice:local # build it with the Dockerfile, and name your own copy here
          args: [run, --listen, ":8080"]
          envFrom:
            - secretRef: {name: sluice} # the config's variables, with SLUICE_TOKEN
          ports:
            - {name: http, containerPort: 8080}
          # The worker listens once it has reached Redis, and exits if it cannot.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          # This does not ask Redis: a worker rides out an outage, and a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          # This gives Redis 2 s. It holds up a rollout; an unready worker is not kept from tasks.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sluice, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /state}
      volumes:
        - name: config
          configMap: {name: sluice}
        - name: tmp
          emptyDir: {}
        # This lasts only as long as the pod. If your API rotates refresh tokens, run one replica with a persistent volume here.
        - name: state
          emptyDir: {}
