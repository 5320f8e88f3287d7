"""An evaluation as text."""

from transsmap.research.evaluating.findings import CONFIDENTIAL, Findings, SiteNotes
from transsmap.research.methods.catalogue import METHODS
from transsmap_shared.wording import Block, Heading, Listing, counted, in_terminal, plain

_MOST_LINES = 20


def summarise(found: Findings) -> str:
    remarks = [f"{plain(name)}: {plain(text)}" for name, text in found.remarks]
    blocks = [
        found.verdict,
        *(_splits(found) if found.targets else ()),
        *found.small_sites,
        found.bystanders,
        *([Heading("Notes:"), remarks[:_MOST_LINES]] if remarks else ()),
        "The report has the rest." * (max(len(found.targets), len(remarks)) > _MOST_LINES),
        CONFIDENTIAL,
    ]
    return in_terminal(blocks)


def _splits(found: Findings) -> list[Block]:
    title = (
        f"{found.study.name}: the {found.measure}, as a ratio to the target's alone. "
        f"Geometric mean over {counted(len(found.targets), 'site')}."
    )
    header = ["Method", "Ratio", "Best site", "Worst site", *map(str.title, found.further), ""]
    methods = [
        [method, *(f"{figure:.3f}" for figure in figures), METHODS[method].meaning]
        for method, *figures in found.summary.drop("helped").iter_rows()
    ]
    sites = [_site_line(found, site) for site in found.targets[:_MOST_LINES]]
    by_site = Listing(list(sites[0]), [list(line.values()) for line in sites], len(sites[0]) - 2)
    return [title, Listing(header, methods, len(header) - 2), by_site]


def _site_line(found: Findings, site: SiteNotes) -> dict[str, str]:
    ours = found.protocol.weighted
    weights = dict(found.weights.filter(target=site.name).select("source", "weight").iter_rows())
    own, most = weights.pop(site.name), max(weights, key=weights.__getitem__)
    sizes = {"Rows": site.rows, "Events": site.events, "Horizon": site.horizon}
    return {
        "Site": plain(site.name),
        **{name: f"{size:,.10g}" for name, size in sizes.items() if size is not None},
        ours: f"{found.ratios.filter(site=site.name, method=ours)['ratio'].item():.3f}",
        "Own weight": f"{own:.2f}",
        "Borrows most from": f"{plain(most)} ({weights[most]:.2f})" if weights[most] >= 0.005 else "",
    }
