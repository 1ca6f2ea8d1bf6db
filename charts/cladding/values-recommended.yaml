# The components on a request's path have two replicas, so that the loss of a node stops no traffic.
router:
  replicas: 2
executor:
  replicas: 2
