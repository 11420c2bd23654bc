"""The service on a Ray cluster. Ray places, watches and restarts the `actors`, and carries no samples.

`connection` joins a cluster, `survey` checks its nodes, and `deployment` brings the service up and down.
"""
