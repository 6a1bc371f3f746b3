"""The README and docs/ stay true: their commands work, their flags exist and their links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ALGORITHMS, MODULES, ROOT, exit_status, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' commands need a cloud project or a cluster, and are tested with tpu.sh and the launcher.
ELSEWHERE = ("tpu.md", "sweeps.md")
OTHER_HARDWARE = re.compile(r"--distributed|--platform (gpu|tpu)")
INSTALLS_OR_TIMES = re.compile(r"pip |pytest|venv|benchmark/\w+\.py|--run ")
OTHER_PACKAGES = re.compile(r"highway|(craftax|playground|jumanji|navix)::")
TRAINS = re.compile(r"cleanjax (ppo|impala|appo) |_atari\.py|(examples/|python )(?!optuna)\w+\.py|cleanjax\.benchmark")


def blocks(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text().replace("\\\n", ""), re.S | re.M)


@pytest.mark.manual
def test_every_training_command_passes_the_real_checks(here, monkeypatch):
    """Also those for other hardware, which cannot be run here."""
    monkeypatch.syspath_prepend(ROOT)
    commands = [line for page in PAGES for kind, block in blocks(page) if kind == "bash" for line in block.splitlines()]
    checked = 0
    for algorithm, module in MODULES.items():
        for command in commands:
            found = re.search(rf"(?:cleanjax {algorithm}|cleanjax/{module}\.py)( [^\"'&]*)(&&|$)", command)
            if found and not re.search("--help|--init-from", command) and not OTHER_PACKAGES.search(command):
                words = [*shlex.split(found[1], comments=True), "--dry-run"]
                assert exit_status(script(algorithm).main, words) == 0, command
                checked += 1
    assert checked > 15


@pytest.mark.parametrize(
    "page", ["ppo", "impala", "appo", "flags", "devices", "runs", "environments", "jax-environments"]
)
def test_every_flag_that_is_named_exists(page):
    known = {name for algorithm in ALGORITHMS for name in script(algorithm).Args.__dataclass_fields__}
    named = re.findall(r"`--(?:no-)?([a-z-]+)[` ]", (ROOT / "docs" / f"{page}.md").read_text())
    assert {name.replace("-", "_") for name in named} - known <= {"help", "checkpoint", "gpus_per_task"}


def test_the_reference_is_what_the_code_says():
    maker = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert maker["PAGE"].read_text() == maker["page"](), "run docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def smoke_form(command):
    if OTHER_HARDWARE.search(command) or INSTALLS_OR_TIMES.search(command) or OTHER_PACKAGES.search(command):
        return ""
    if command.startswith("cleanjax resume"):
        return f"{command} --total-timesteps 24"
    # The tutorial draws its success rate, which needs an episode to end.
    command += " --max-episode-steps 3" * ("FetchReach" in command)
    return f"{command.partition(' #')[0]} --smoke-test" if TRAINS.search(command) else command


def has_something_to_run(page):
    return page.name not in ELSEWHERE and any(
        smoke_form(line) for _, text in blocks(page) for line in text.splitlines()
    )


@pytest.mark.manual
@pytest.mark.parametrize("page", list(filter(has_something_to_run, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run(page, here):
    for name in ("cleanjax", "tpu.sh"):
        (here / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "examples", here / "examples")
    environ = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, block in blocks(page):
        smoke = "\n".join(map(smoke_form, block.splitlines()))
        command = [sys.executable, "-c", block] if kind == "python" else ["bash", "-ec", smoke]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
