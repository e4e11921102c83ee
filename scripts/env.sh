# Sourced by the other scripts. Makes .venv (or $ENV_FOLDER), builds pointops into it with the extras
# named in $EXTRAS, and activates it. It uses the PyTorch that `python3` (or $PYTHON) has, or installs
# one. It builds only what this machine can run, unless POINTOPS_NATIVE=0.
# IN_PLACE=0 leaves out the build, for a script that makes its own.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Runs a build, and shows a count and a file for each command of ninja's. A failure shows it all.
with_progress() {
  "$@" | tee build.log | sed -Eun 's#^(\[[0-9]+/[0-9]+\]) .*/([^/]+\.(cpp|cu)).? -o .*#\1 \2#p' >&2 ||
    { cat build.log; exit 1; }
}

venv=${ENV_FOLDER:-$PWD/.venv}
if [ ! -x "$venv/bin/python" ]; then
  "${PYTHON:-python3}" -m venv "$venv"
  # Unlike --system-site-packages, this also sees the packages of another virtual environment.
  "${PYTHON:-python3}" -c 'import site, sys
for folder in site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE):
    print(f"import site; site.addsitedir({folder!r})")' \
    > "$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/outer.pth"
fi
source "$venv/bin/activate"

# Bytecode is made for the modules that get used, and kept here. Containers often forbid writing it,
# and then every process would compile PyTorch's Python anew.
export PYTHONPYCACHEPREFIX=$venv/bytecode
unset PYTHONDONTWRITEBYTECODE

export PIP_DISABLE_PIP_VERSION_CHECK=1 POINTOPS_NATIVE=${POINTOPS_NATIVE:-1}
if ! python -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; then
  echo "Installing PyTorch, which is several gigabytes." >&2
  python -m pip install --quiet --no-compile torch torchvision
fi
python -m pip install --quiet --no-compile "torch>=2.6" "setuptools>=68" ninja numpy tqdm
if [ "${IN_PLACE:-1}" = 1 ]; then
  echo "Building pointops. The first time takes a few minutes." >&2
  # Built in place first: pip would start from nothing each time.
  with_progress python setup.py --quiet build_ext --inplace
fi
python - "$EXTRAS" <<'PYTHON'
import shutil, subprocess, sys, sysconfig
from pathlib import Path
from setuptools.config.pyprojecttoml import load_file

extras = load_file("pyproject.toml")["project"]["optional-dependencies"]
wanted = [package for name in sys.argv[1].split(",") for package in extras[name]]
install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
subprocess.run([*install, *wanted], check=True)
# Read before outer.pth, so that this checkout wins over an installed pointops.
Path(sysconfig.get_path("purelib"), "checkout.pth").write_text(str(Path.cwd()))
shutil.copy("pointops/compat/_redirects/startup/pointops.pth", sysconfig.get_path("purelib"))
PYTHON
