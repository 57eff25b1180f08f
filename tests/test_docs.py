import json
import os
import re

from typer.main import get_command

from erisk_client.cli.main import app


def test_the_tutorial_runs_as_written(shell, root, tmp_path):
    """A block whose first line names a file is saved; a shell block is run."""
    page = (root / "docs" / "tutorial.md").read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            output = shell(block).stdout
        elif language != "console":  # That one would call the lab.
            (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    runs = json.loads(shell("erisk evaluate --db try.db --labels test.csv --json").stdout)
    assert runs[0]["f_latency"] > 0.6
    assert "network" in output


def reference(command, name, described):
    """Each command's own help. An option that an earlier one has too is only named."""
    if commands := getattr(command, "commands", {}):
        return "".join(
            reference(own, f"{name} {word}", described) for word, own in commands.items()
        )
    context = command.make_context(name, [], resilient_parsing=True)
    new, repeated = [], []
    for parameter in command.params:
        if (record := parameter.get_help_record(context)) and record[1]:
            spelling = re.sub(r" <[^|]*>", "", record[0])  # Choices stay, and types go.
            meaning = " ".join(record[1].split())
            if (spelling, meaning) in described:
                repeated.append(f"`{spelling.split()[0]}`")
            else:
                new.append(f"- `{spelling}`: {meaning}")
            described.add((spelling, meaning))
    paragraphs = [f"## {name}", " ".join(command.help.split()), "\n".join(new)]
    if repeated:
        paragraphs.append(f"As above: {', '.join(repeated)}.")
    return "".join(f"\n{paragraph}\n" for paragraph in paragraphs if paragraph)


def test_the_command_reference_is_current(root):
    page = root / "docs" / "commands.md"
    heading = "# Commands\n\nMade from `--help` by `make docs`.\n"
    expected = heading + reference(get_command(app), "erisk", set())
    if os.environ.get("WRITE_DOCS"):
        page.write_text(expected)
    assert page.read_text() == expected, "run: make docs"


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_page_and_a_heading_that_exist(root):
    broken = []
    for page in [*root.glob("*.md"), *root.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, link))
    assert not broken


def test_the_readme_lists_every_page(root):
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", (root / "README.md").read_text()))
    assert listed == {page.name for page in root.glob("docs/*.md")}
