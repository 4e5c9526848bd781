import pytest

from fuse_policy.bash.destruction import endangered
from fuse_policy.types import Place

PRECIOUS = ["data/raw/", "models/big.bin"]


@pytest.mark.parametrize(
    ("command", "hit"),
    [
        ("rm -rf data", "data/raw/"),
        ("cd data && rm raw/*", "data/raw/"),
        ("bash -c 'rm data/raw/1.csv'", "data/raw/"),
        ("find data -name '*.csv' -delete", "data/raw/"),
        ("mv data /tmp/", "data/raw/"),
        ("rsync -a --delete empty/ data/", "data/raw/"),
        ("python -c \"import shutil; shutil.rmtree('data')\"", "data/raw/"),
        ("echo $(rm -r data)", "data/raw/"),
        (": >models/big.bin", "models/big.bin"),
        ("cp notes models/big.bin", "models/big.bin"),
        ("truncate -s 0 models/big.bin", "models/big.bin"),
        ("git clean -fdx", "all"),
        ("git stash --all", "all"),
        ('rm -r "$(cat list)"', "all"),
        ("ls | xargs rm -r", "all"),
        ("rm notes", ""),
        ("mv notes .; mv notes data", ""),
        ("python train.py data/raw models/big.bin", ""),
        ("echo 1 >data/raw/new.csv; echo 1 >>data/raw/1.csv; touch models/big.bin", ""),
        ("git clean -nx; git stash", ""),
        ("git commit -m 'clean up the data'", ""),
    ],
)
def test_what_a_command_would_destroy(tmp_path, command, hit):
    for name in ("data/raw/1.csv", "models/big.bin", "notes"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    place = Place(str(tmp_path), "/home/ada", "/home/ada/.fuse", "/scratch", "/usr/bin")
    expected = PRECIOUS if hit == "all" else [hit] * bool(hit)
    assert endangered(command, ".", place, PRECIOUS) == expected
