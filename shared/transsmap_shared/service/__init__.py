"""What both web services are built from.

with listening(settings) as listener:
    listener.serve(Guard(app, tokens, max_body=...))      # where app = new_app(...)
"""

from transsmap_shared.service.app import error_reply, new_app
from transsmap_shared.service.guard import Guard, client_of, token_of
from transsmap_shared.service.listener import listening
from transsmap_shared.service.logs import log
from transsmap_shared.service.refusals import Refusal

__all__ = ["Guard", "Refusal", "client_of", "error_reply", "listening", "log", "new_app", "token_of"]
