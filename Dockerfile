FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# The user that runs the work has no home to keep a font cache in.
ENV MPLCONFIGDIR=/tmp/matplotlib

# The dependencies get layers of their own, so that an edit to the code rebuilds in seconds.
WORKDIR /src
COPY constraints.txt ./
COPY scripts/install-torch.sh scripts/
RUN bash scripts/install-torch.sh python

# A mirror may lack a pinned version. The ranges then serve, and /unpinned says so.
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb')); \
print(*p['project']['dependencies'], *p['build-system']['requires'], sep='\n')" > requirements.txt \
    && { pip install -c constraints.txt -r requirements.txt \
    || { echo "WARNING: the pinned versions are not to be had. Installing others." | tee /unpinned \
    && pip install -r requirements.txt; }; }

COPY . .
RUN pip install --no-deps --no-build-isolation .

WORKDIR /work
USER 65534:65534
ENTRYPOINT ["fedspim"]
