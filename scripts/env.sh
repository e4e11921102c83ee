# Sourced by the other scripts. Makes .venv, builds pointops into it with the extras named in
# $EXTRAS, and activates it. It uses the PyTorch that `python3` (or $PYTHON) has, or installs one.
# IN_PLACE=0 leaves out the build, for a script that makes its own.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ ! -x .venv/bin/python ]; then
  "${PYTHON:-python3}" -m venv .venv
  # Unlike --system-site-packages, this also sees the packages of another virtual environment.
  "${PYTHON:-python3}" -c 'import site, sys
for folder in site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE):
    print(f"import site; site.addsitedir({folder!r})")' \
    > "$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/outer.pth"
fi
source .venv/bin/activate

export PIP_DISABLE_PIP_VERSION_CHECK=1
python -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' ||
  python -m pip install --quiet --no-compile torch torchvision
python -m pip install --quiet "torch>=2.11" "setuptools>=77" ninja numpy tqdm
if [ "${IN_PLACE:-1}" = 1 ]; then
  echo "Building pointops. The first time takes a few minutes." >&2
  # Built in place first: pip would start from nothing each time.
  python setup.py --quiet build_ext --inplace > build.log || { cat build.log; exit 1; }
fi
python - "$EXTRAS" <<'PYTHON'
import subprocess, sys, sysconfig
from pathlib import Path
from setuptools.config.pyprojecttoml import load_file

extras = load_file("pyproject.toml")["project"]["optional-dependencies"]
wanted = [package for name in sys.argv[1].split(",") for package in extras[name]]
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
# Read before outer.pth, so that this checkout wins over an installed pointops.
Path(sysconfig.get_path("purelib"), "checkout.pth").write_text(str(Path.cwd()))
PYTHON
