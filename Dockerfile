FROM arena-base

# Only what train.py imports and the image may lack. --no-deps leaves its torch and NumPy alone.
RUN python -m pip install --no-cache-dir --no-deps \
    cloudpickle==3.1.3 \
    docstring_parser==0.18.0 \
    joblib==1.6.0 \
    safetensors==0.8.0 \
    tomli_w==1.2.0 \
    tqdm==4.70.2 \
    typeguard==4.8.0 \
    tyro==1.0.17

# For the embedded simulator's invented biomes. Without it, training uses the contest's alone.
RUN python -m pip install --no-cache-dir --no-deps llvmlite==0.50.0 numba==0.68.1 \
    || echo "numba is unavailable"
ENV NUMBA_CACHE_DIR=/tmp/rover-kernels

WORKDIR /submission
COPY train.py agent.py rms.py /submission/
COPY rover /submission/rover
# Bytecode now, because the run cannot write here.
RUN python -m compileall -q /submission && chmod -R a+rX /submission

USER 10000:10000

# A rehearsal, so that what would fail the hour's run fails the build instead.
RUN rehearsal="$(mktemp -d)" \
    && python /submission/train.py --simulator contest --device cpu --workers 1 \
        --slots 64 --seconds 20 --output "$rehearsal" \
    && grep -q best_score "$rehearsal/metrics.jsonl" \
    && rm -r "$rehearsal"
