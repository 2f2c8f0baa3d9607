import glob
import shlex

from ruamel.yaml import YAML


def test_the_commands_and_the_kubernetes_job(site, command, doc_blocks):
    """The line that starts Ray is run in a namespace, with the other tests of Ray."""
    site.fill(5)
    (site.project / "data").symlink_to(site.shared / "data")
    for line in doc_blocks("docs/fleet.md", "sh")[0].splitlines():
        if "--ray" not in line:
            words = [found for word in shlex.split(line)[1:] for found in glob.glob(word) or [word]]
            status, text = command([*words, "--placement", "single"])
            assert status == 0, text

    job = YAML().load(doc_blocks("docs/fleet.md", "yaml")[0])["spec"]
    line = job["template"]["spec"]["containers"][0]["args"][0].replace("/fleet/", "")
    replayed = []
    for index in range(job["completions"]):
        words = shlex.split(line.replace("$JOB_COMPLETION_INDEX", str(index)))[2:]
        assert command([*words, "--placement", "single"])[0] == 0
        replayed += site.cases(f"reports/{index}.xml")
    assert sorted(replayed) == [f"0{number}.mcap" for number in range(5)]
