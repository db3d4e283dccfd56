"""Run every `sh` and `python` block of the manual in order, in one directory per page."""

import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import manual_files
from tests.support.manual import PAGES, find_code_blocks, run_script

pytestmark = pytest.mark.slow

# These pages continue from the first example of verify.md.
PAGES_CONTINUING_VERIFY = ("docs/bench.md", "docs/ci.md", "docs/firmware.md")
DATASET_BY_PAGE = {"docs/reference.md": manual_files.create_fault_data}
SYSTEM_PROGRAMS = re.compile(r"\b(?:qemu-system-\w+|[\w-]+-gcc|simavr|cmake)\b")


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shell(tessr):
    def run_checked_script(script):
        status, output = run_script(script, tessr)
        assert status == 0, output
        return output

    return run_checked_script


def join_code_blocks(page, *languages):
    return "".join(block.content for block in find_code_blocks(page, *languages))


def get_first_example(page):
    return find_code_blocks(page, "sh")[0].content


def list_example_pages():
    for page in PAGES:
        if find_code_blocks(page, "sh", "python"):
            system = SYSTEM_PROGRAMS.search(join_code_blocks(page, "sh"))
            yield pytest.param(page, marks=[pytest.mark.system] if system else [])


@pytest.mark.parametrize("page", list(list_example_pages()))
def test_the_examples_run(page, shell, require_program):
    for program in SYSTEM_PROGRAMS.findall(join_code_blocks(page, "sh")):
        require_program(program)
    manual_files.write_example_files(join_code_blocks(page, "sh", "python"))
    if page in PAGES_CONTINUING_VERIFY:
        shell(get_first_example("docs/verify.md"))
        Path("tessr.toml").write_text(join_code_blocks("docs/ci.md", "toml"))
    names = dict(
        zip("Xy", DATASET_BY_PAGE.get(page, manual_files.create_regression_data)(), strict=True)
    )
    for block in find_code_blocks(page, "sh", "python"):
        if block.info == "sh":
            shell(block.content)
        else:
            padding = "\n" * (block.map[0] + 1)  # so that a traceback gives the page's line
            exec(compile(padding + block.content, page, "exec"), names)


@pytest.mark.parametrize("failing", ["tessr verify absent", "false", "tessr verify absent > log"])
def test_a_script_stops_at_its_first_failure(failing, tessr):
    status, output = run_script(f"touch before\n{failing}\ntouch after\n", tessr)
    assert status != 0 and failing in output
    assert (Path("before").exists(), Path("after").exists()) == (True, False)


def test_the_ci_recipe_passes_until_the_model_changes(shell, tessr):
    write_model = get_first_example("docs/verify.md").partition("tessr export")[0]
    Path("tessr.toml").write_text(join_code_blocks("docs/ci.md", "toml"))
    export, check, _ = (block.content for block in find_code_blocks("docs/ci.md", "sh"))
    shell(write_model + export + check)
    assert ElementTree.parse("reports/tessr.xml").getroot().get("failures") == "0"
    status, output = run_script(write_model.replace("3.1", "3.2") + check, tessr)
    assert (status, "out of date" in output) == (1, True)


def test_verify_prints_what_its_page_shows(shell):
    def strip_versions(text):
        return re.sub(r"clang [\d.]+", "clang", text)

    output = shell(get_first_example("docs/verify.md"))
    expected = find_code_blocks("docs/verify.md", "text")[0].content
    assert strip_versions(output).endswith(strip_versions(expected))


@pytest.mark.system
@pytest.mark.parametrize(
    ("page", "exporting", "callers"),
    [
        ("docs/getting-started.md", "turbo.eq", "float speed_rpm"),
        ("docs/fixed-point.md", "turbo.eq", "float rpm, float speed"),
        ("docs/networks.md", "net.onnx", "const float x[], float y[]"),
    ],
)
def test_the_c_fragments_compile_against_the_pages_export(
    page, exporting, callers, shell, require_program
):
    (export, *_) = re.findall(rf"tessr export {exporting} .*\n", join_code_blocks(page, "sh"))
    manual_files.write_example_files(export)
    shell(export)
    (header,) = Path("out").glob("*.h")
    fragment = join_code_blocks(page, "c")
    Path("caller.c").write_text(f'#include "{header.name}"\nvoid call({callers}) {{\n{fragment}}}')
    flags = shlex.split("-std=c99 -Werror -fsyntax-only -Iout")
    process = subprocess.run(
        [require_program("gcc"), *flags, "caller.c"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
