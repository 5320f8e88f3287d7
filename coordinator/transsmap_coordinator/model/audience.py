"""Who may see each output of a model, in the words that head it."""

CONFIDENTIAL = (
    "Confidential: these figures come from the site's rows, and can tell of single people. "
    "To share the model outside the site, run `transsmap publish`."
)
FOR_MEMBERS = "This holds each site's release, so it is for the members of the network only."
FOR_ANYONE = "This is the network's model, from releases alone. Anyone may see its equation and its exports."


def notice_of(rows: int) -> str:
    """For the file and the pages of a model that was fitted on so many rows."""
    return CONFIDENTIAL if rows else FOR_MEMBERS
