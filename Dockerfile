FROM arena-base

# The base image's user cannot install.
USER root

# On a GPU, Triton compiles C against Python's headers. The image should have both. Where it has
# not, this tries its distribution's. A run without them is only slower, so the build goes on.
RUN echo '#include <Python.h>' \
    | gcc -fsyntax-only -xc -I"$(python -c 'import sysconfig as s; print(s.get_path("include"))')" - \
    || { case "$(. /etc/os-release; echo "$VERSION_CODENAME")" in \
            bookworm) set -- g++=4:12.2.0-3 ;; \
            trixie) set -- g++=4:14.2.0-1 ;; \
            noble) set -- g++=4:13.2.0-7ubuntu1 libpython3-dev=3.12.3-0ubuntu1 ;; \
            *) false ;; \
        esac \
        && find /etc/apt/sources.list* -type f -exec sed -i s/http:/https:/ {} + \
        && apt-get update -qq && apt-get install -qq --no-install-recommends "$@" >/dev/null; } \
    || echo "NO C COMPILER OR NO Python.h: a GPU will train without fused kernels"

# What train.py imports and the image may lack, and a NumPy that numba accepts.
# Beside train.py they come first on its path, and the image's own packages stay as they are.
RUN python -m pip install --no-cache-dir --no-deps --target /submission \
    cloudpickle==3.1.3 \
    docstring_parser==0.18.0 \
    joblib==1.6.0 \
    llvmlite==0.50.0 \
    msgspec==0.23.0 \
    numba==0.68.1 \
    numpy==2.5.5 \
    safetensors==0.8.0 \
    tomli_w==1.2.0 \
    tqdm==4.70.2 \
    typeguard==4.8.0 \
    typing_extensions==4.16.0 \
    tyro==1.0.17
# The run has no home for numba's cache or the GPU driver's.
ENV NUMBA_CACHE_DIR=/tmp/rover-kernels CUDA_CACHE_PATH=/tmp/rover-driver

# Compiles the simulator for the GPU. In a folder apart, so that torch keeps its own CUDA packages.
RUN python -m pip install --no-cache-dir --no-deps \
    --target "$(python -c 'import sys; print(sys.prefix)')/cuda-compiler" \
    cuda-bindings==12.9.11 \
    cuda-core==1.3.1 \
    cuda-pathfinder==1.10.2 \
    numba-cuda==0.30.4 \
    nvidia-cuda-nvcc-cu12==12.8.93 \
    nvidia-cuda-nvrtc-cu12==12.8.93 \
    nvidia-cuda-runtime-cu12==12.8.90 \
    packaging==26.4

# The ZIP holds train.py and all that it imports. To add any other file, name it in a COPY line.
WORKDIR /submission
COPY . /submission/
# The result goes beside the source, since the run may get a /tmp of its own.
RUN env -u NUMBA_CACHE_DIR python -m rover.sim.ptx
# Bytecode now, because the run cannot write here.
RUN python -m compileall -q /submission; find /submission ! -perm -a=r -exec chmod a+rX {} +

USER 10000:10000

# Fails where this edition of the contest would not score our file.
RUN python -c "from rover.trials import contest; from rover.system import errors; errors.clear_errors()(contest.check_edition)()"

# A rehearsal, so that what would fail or weaken the hour's run fails the build instead. Its budget
# is in ticks, so a slow machine only makes it longer. It leaves nothing behind.
RUN export TMPDIR="$(mktemp -d)" \
    && export ROVER_PLATFORM_OUTPUT="$TMPDIR/output" \
    && mkdir "$ROVER_PLATFORM_OUTPUT" \
    && python /submission/train.py --rehearse --simulator contest --ticks 1e6 --seconds 900 \
    && rm -rf "$TMPDIR" "$NUMBA_CACHE_DIR" "$CUDA_CACHE_PATH"
