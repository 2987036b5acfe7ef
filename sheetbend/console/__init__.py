"""The admin port: the console with its API, `/metrics`, `/healthz` and `/readyz`. It runs in the control plane.

The page in static/ is plain ES modules on Preact and uPlot, with no build step.
"""
