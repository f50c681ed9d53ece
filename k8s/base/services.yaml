# What each service needs is in its labels. kustomization.yaml patches it in.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  labels: &gateway {app: gateway, tiltyard/tier: service, tiltyard/database: "yes", tiltyard/store: "yes"}
spec:
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: *gateway}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, gateway]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployment-manager
  labels: &deployment-manager {app: deployment-manager, tiltyard/tier: service, tiltyard/database: "yes"}
spec:
  selector: {matchLabels: {app: deployment-manager}}
  template:
    metadata: {labels: *deployment-manager}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, deployment-manager]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rater
  labels: &rater {app: rater, tiltyard/tier: service, tiltyard/database: "yes"}
spec:
  selector: {matchLabels: {app: rater}}
  template:
    metadata: {labels: *rater}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, rater]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deployer
  labels: &deployer {app: deployer, tiltyard/tier: service, tiltyard/store: "yes"}
spec:
  selector: {matchLabels: {app: deployer}}
  template:
    metadata: {labels: *deployer}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, deployer]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: uploader
  labels: &uploader {app: uploader, tiltyard/tier: service, tiltyard/store: "yes", tiltyard/staging: "yes"}
spec:
  selector: {matchLabels: {app: uploader}}
  template:
    metadata: {labels: *uploader}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, uploader]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stress-checker
  labels: &stress-checker {app: stress-checker, tiltyard/tier: service}
spec:
  selector: {matchLabels: {app: stress-checker}}
  template:
    metadata: {labels: *stress-checker}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, stress-checker]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: profiler
  labels: &profiler {app: profiler, tiltyard/tier: service}
spec:
  selector: {matchLabels: {app: profiler}}
  template:
    metadata: {labels: *profiler}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, profiler]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quantizer
  labels: &quantizer {app: quantizer, tiltyard/tier: service, tiltyard/store: "yes", tiltyard/hub: "yes", tiltyard/staging: "yes", tiltyard/torch: "yes"}
spec:
  selector: {matchLabels: {app: quantizer}}
  template:
    metadata: {labels: *quantizer}
    spec:
      containers: [{name: service, image: tiltyard-workers, args: [run, quantizer]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ff-scorer
  labels: &ff-scorer {app: ff-scorer, tiltyard/tier: service, tiltyard/store: "yes", tiltyard/hub: "yes", tiltyard/torch: "yes"}
spec:
  selector: {matchLabels: {app: ff-scorer}}
  template:
    metadata: {labels: *ff-scorer}
    spec:
      containers: [{name: service, image: tiltyard-workers, args: [run, ff-scorer]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: referee
  labels: &referee {app: referee, tiltyard/tier: service, tiltyard/hub: "yes", tiltyard/torch: "yes"}
spec:
  selector: {matchLabels: {app: referee}}
  template:
    metadata: {labels: *referee}
    spec:
      containers: [{name: service, image: tiltyard-workers, args: [run, referee]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notifier
  labels: &notifier {app: notifier, tiltyard/tier: service}
spec:
  selector: {matchLabels: {app: notifier}}
  template:
    metadata: {labels: *notifier}
    spec:
      containers: [{name: service, image: tiltyard-control-plane, args: [run, notifier]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
  labels: &trainer {app: trainer, tiltyard/tier: service, tiltyard/store: "yes", tiltyard/hub: "yes", tiltyard/torch: "yes"}
spec:
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: *trainer}
    spec:
      containers: [{name: service, image: tiltyard-workers, args: [run, trainer]}]
