# Runs two replicas of the components that requests depend on, so that traffic continues when a node is lost.
router:
  replicas: 2
executor:
  replicas: 2
