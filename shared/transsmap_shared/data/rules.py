"""The thresholds. An owner may tighten them, and nobody can loosen them."""

from pydantic import Field

from transsmap_shared.settings import Settings
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE, MANY_PEOPLE


class Rules(Settings):
    """Where the study has an `id`, every count is of people."""

    min_rows: int = Field(MANY_PEOPLE, ge=FEW_PEOPLE)
    """See `least_people`. A private release is subject to no other rule here."""
    max_df_ratio: float = Field(0.33, gt=0, le=0.33)
    """The model's effective degrees of freedom, as a share of the rows."""
    min_cell: int = Field(FEW_PEOPLE, ge=FEW_PEOPLE)
    min_events: int = Field(FEW_EVENTS, ge=FEW_EVENTS)
    """Events and non-events in a cell, for an outcome with two values; otherwise events, or counts above zero."""
    max_leverage: float = Field(0.5, gt=0, le=0.5)
    max_cook: float = Field(1.0, gt=0, le=1)
    max_dropped: float = Field(0.1, ge=0, le=0.1)
    """These three are for exact releases, which drop up to this share of people as too influential."""

    def least_people(self, *, proven: bool) -> int:
        """The least size of a site: 11 under a proof and 50 without one, or the owner's `min_rows` if that is more."""
        asked = self.min_rows if "min_rows" in self.model_fields_set else 0
        return max(asked, FEW_PEOPLE if proven else MANY_PEOPLE)


DEFAULT_RULES = Rules()
