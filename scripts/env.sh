# shellcheck shell=bash
# Sourced by the other scripts. Makes .venv (or $ENV_FOLDER), builds pointops into it with the extras
# named in $EXTRAS, and activates it. It uses the PyTorch that `python3` (or $PYTHON) has, or installs
# one. It builds only what this machine runs, unless POINTOPS_NATIVE=0.
# IN_PLACE=0 leaves out the build, for a script that makes its own, and WITH_TORCH=0 PyTorch too.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=${ENV_FOLDER:-$PWD/.venv}
if [ ! -x "$venv/bin/python" ]; then
  "${PYTHON:-python3}" -m venv "$venv"
  # Unlike --system-site-packages, this also sees the packages of another virtual environment.
  "${PYTHON:-python3}" -c 'import site, sys
for folder in site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE):
    print(f"import site; site.addsitedir({folder!r})")' \
    > "$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/outer.pth"
fi
# The programs of those packages, such as ninja, come last on the PATH.
PATH=$PATH:$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
source "$venv/bin/activate"

# Bytecode is made for the modules that get used, and kept here. Containers often forbid writing it,
# and then every process would compile PyTorch's Python anew.
export PYTHONPYCACHEPREFIX=$venv/bytecode
unset PYTHONDONTWRITEBYTECODE

export PIP_DISABLE_PIP_VERSION_CHECK=1 POINTOPS_NATIVE=${POINTOPS_NATIVE:-1}
install=(python -m pip install --quiet --no-compile)

# The build needs only these, so all else is installed while it runs.
needed=("setuptools>=68" ninja)
[ "${WITH_TORCH:-1}" = 0 ] || needed+=("torch>=2.6")
echo "Installing packages. If PyTorch is among them, they are several gigabytes." >&2
"${install[@]}" --no-deps "${needed[@]}"

requirements=$(python - "$EXTRAS" "${WITH_TORCH:-1}" << 'PYTHON'
import sys
from importlib.metadata import distribution
from pathlib import Path
from setuptools.config.pyprojecttoml import load_file

extras = load_file("pyproject.toml")["project"]["optional-dependencies"]
print(*(package for name in sys.argv[1].split(",") for package in extras[name]), sep="\n")
if sys.argv[2] == "1":
    torch = distribution("torch")
    print(f"torch=={torch.version}", "numpy", "tqdm", sep="\n")
    if Path(torch.locate_file("")).is_relative_to(sys.prefix):
        print("torchvision")  # Beside a PyTorch of the user's, PyPI's might not load.
PYTHON
)
mapfile -t requirements <<< "$requirements"
"${install[@]}" "${requirements[@]}" &
installer=$!
if [ "${IN_PLACE:-1}" = 1 ]; then
  echo "Building pointops. The first time takes a few minutes." >&2
  python -m builder >&2 || { wait $installer; exit 1; }
fi
wait $installer

# Read before outer.pth, so that this checkout wins over an installed pointops.
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$PWD" > "$packages/checkout.pth"
cp pointops/compat/_redirects/startup/pointops.pth "$packages"
