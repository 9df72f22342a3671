"""Writes into the marked regions of the manual's page, and leaves its prose alone."""

from itertools import groupby

from . import findings, plots, tables


def write_region(page, name, content):
    """A region that the page lacks is added at its end."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    text = page.read_text() if page.exists() else "# Performance\n"
    if begin not in text:
        text += f"\n## {name.replace('-', ' ').capitalize()}\n\n{begin}\n{end}\n"
    before, _, rest = text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{page}: {begin} has no {end}")
    page.write_text(f"{before}{begin}\n\n{content}\n\n{end}{after}")


def write_image(page, name, description, svg):
    """Returns the Markdown that shows it."""
    directory = page.with_suffix("")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{name}.svg").write_text(svg)
    return f"![{description}]({directory.name}/{name}.svg)"


def write_findings(page, disturbances, entries):
    for group, members in groupby(disturbances, lambda each: each.group):
        if content := findings.markdown(list(members), entries):
            write_region(page, group, content)


def write_comparisons(page, comparisons):
    for group, members in groupby(comparisons, lambda each: each.scenario.group):
        members, images = list(members), []
        for curve, points in groupby(members, lambda each: each.scenario.curve):
            if curve and (svg := plots.latency(curve, points)):
                images.append(write_image(page, f"{group}-{curve}", f"Latency against offered load: {curve}", svg))
        judged = [each for each in members if each.verdict]
        if judged and not images:
            images.append(write_image(page, group, "The ratio in each scenario", plots.ratios(judged)))
        write_region(page, group, tables.markdown(members, images))
