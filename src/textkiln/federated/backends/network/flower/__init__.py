"""All that touches Flower. Start at `superlink` for the coordinator, or `connection` for a site."""

import logging
import os

from textkiln.errors import import_extra

# Flower reads these when it is imported, and would otherwise contact its makers' servers.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
# Its messages are about nodes and runs, which users never see; ours say the same of sites.
logging.getLogger("flwr").disabled = True
import_extra("flwr", "flower")
