"""A network's file: the network model, with the signed messages that it was made from."""

from collections.abc import Sequence
from pathlib import Path

from transsmap_coordinator.consortium.members import read_folder
from transsmap_coordinator.fitting import network_model
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.roll import Roll
from transsmap_coordinator.sources.trust import borrow, same_site
from transsmap_shared.errors import ConfigError, SourceError
from transsmap_shared.release.signing import key_fingerprint
from transsmap_shared.study import Study


def build_network(
    study: Study, folder: Path, previous: Path | None, new_keys: Sequence[str], outputs: Sequence[Path]
) -> FittedModel:
    """From a folder of messages. A site must sign as it did for the `previous` file, unless it is among `new_keys`."""
    before = FittedModel.load(previous).record.roll if previous else Roll()
    if before is None:
        raise ConfigError(f"{previous} is not a network's file. Give --previous what `transsmap network` wrote.")
    signers = {name: each for name, each in before.signers.items() if not any(same_site(name, n) for n in new_keys)}
    call = read_folder(study, folder, signers, outputs)
    if call.changed_keys:
        changes = "".join(f"\n  {site}: now {key_fingerprint(key)}" for site, key in call.changed_keys.items())
        raise SourceError(
            f"A signing key has changed since {previous}, so someone else may be using a site's name:{changes}\n"
            "If the site confirms that key by phone, add --new-key SITE. Otherwise remove its files from the folder."
        )
    if not call.releases:
        raise SourceError(f"{folder} holds no usable release. Each site makes one with `transsmap agent release`.")
    sources = [borrow(release, study) for release in call.releases.values()]
    model = network_model(study, sources, left_out=call.left_out)
    return with_roll(model, Roll(signers=call.signers, validations=call.validations))


def with_roll(model: FittedModel, roll: Roll) -> FittedModel:
    """The same model, holding its members' keys and validation releases."""
    return FittedModel(model.record.model_copy(update={"roll": roll}), lambda: model.evidence, lambda: model.appendix)
