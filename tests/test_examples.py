import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"

PRINTED = {
    "backtest": "2020-01-05T18:00:00Z 0\n2020-01-06T18:00:00Z 3\n2020-01-07T18:00:00Z 1\n"
    "2020-01-08T18:00:00Z 5\n",
    "cron_job": "published\nacknowledged\npublished\n",
    "derived_join": "automatic: energy, from instruments, prices/raw\n"
    "explicit: energy, from prices/raw\n",
    "live_and_replay": "live: [10, 20, 30]\nreplayed: [10, 20, 30]\n",
    "publish_once": "prices/raw is at revision 1\n",
    "publish_then_load": "latest: 3\nfirst: 1\nbefore: None\n",
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("python/*.py")), ids=lambda path: path.stem)
def test_each_example_prints_the_same_in_both_languages(script):
    tour = Path(shutil.which("tenter")).parent / "examples/tour"
    for command in ([sys.executable, script], [tour, script.stem]):
        ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (ran.stdout, ran.stderr) == (PRINTED[script.stem], "")
