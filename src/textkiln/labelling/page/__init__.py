"""`textkiln label` in a browser. `server` has the routes, and `desk` what they act on."""
