"""A CUDA program, and how to start it. CUDA reads CUDA_VISIBLE_DEVICES only once in each process."""

import ctypes
import json
import os
import select
import subprocess
import sys
import uuid

NO_DEVICE, INVALID_DEVICE = 100, 101
TIMEOUT_SECONDS = 120


def is_installed():
    """Asked in a child, like all else, so that this process never holds a slice."""
    code = "import ctypes; ctypes.CDLL('libcuda.so.1').cuDeviceGetUuid_v2"
    return subprocess.run([sys.executable, "-S", "-c", code], capture_output=True).returncode == 0


class CudaProgram:
    """`result` lists the UUIDs that CUDA shows, without "GPU-" or "MIG-", or is CUDA's error code.

    With `busy`, the program also makes a context on the first device, and keeps it until `end`.
    """

    def __init__(self, visible, busy=False):
        env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        if visible is not None:
            env["CUDA_VISIBLE_DEVICES"] = visible
        argv = [sys.executable, "-S", __file__, json.dumps(busy)]
        self._process = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = self._process.pid
        try:
            if not select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0]:
                raise TimeoutError(f"CUDA did not answer within {TIMEOUT_SECONDS} s")
            self.result = json.loads(self._process.stdout.readline() or '"the program crashed"')
        except BaseException:
            self.end()
            raise

    def end(self):
        with self._process:
            self._process.kill()


def opens(visible):
    program = CudaProgram(visible)
    program.end()
    return program.result


def as_cuda_shows(*devices):
    return [device.uuid.partition("-")[2] for device in devices]


def _ask_cuda(busy):
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, context, found = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p(), []
    if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return error
    for ordinal in range(count.value):
        raw = ctypes.create_string_buffer(16)
        if error := cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid_v2(raw, device):
            return error
        if busy and ordinal == 0 and (error := cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)):
            return error
        found.append(str(uuid.UUID(bytes=raw.raw)))
    return found


if __name__ == "__main__":
    print(json.dumps(_ask_cuda(busy=json.loads(sys.argv[1]))), flush=True)
    sys.stdin.read()
