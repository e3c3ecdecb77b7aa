"""The ways to reach the sites: `local`, `files` and `network`. Each is a `backend.Backend`."""
