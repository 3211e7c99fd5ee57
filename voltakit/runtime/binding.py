"""Running a session on buffers that stay on its device, which a CUDA graph needs."""

from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from voltakit.runtime.outputs import Outputs


class Binding:
    """For batches of the example's shape, one at a time."""

    def __init__(self, session: ort.InferenceSession, example: NDArray[Any], classes: int, device: str) -> None:
        self.session, self.binding, self.shape = session, session.io_binding(), example.shape
        self.input = ort.OrtValue.ortvalue_from_numpy(example.copy(), device)
        self.binding.bind_ortvalue_input(session.get_inputs()[0].name, self.input)
        blank = vars(Outputs.blank(len(example), classes))
        names = [output.name for output in session.get_outputs() if output.name in blank]
        self.outputs = {name: ort.OrtValue.ortvalue_from_numpy(blank[name], device) for name in names}
        for name, value in self.outputs.items():
            self.binding.bind_ortvalue_output(name, value)

    def run_on_device(self) -> None:
        """Run on the input that is there, with no copy from or to the host."""
        self.session.run_with_iobinding(self.binding)
        self.binding.synchronize_outputs()

    def __call__(self, batch: NDArray[Any]) -> Outputs:
        self.input.update_inplace(batch)  # a CUDA graph replays addresses, so the buffer must stay the same one
        self.run_on_device()
        return Outputs.of({name: value.numpy().copy() for name, value in self.outputs.items()})
