"""How neuraloperator is usually served: `python -m benchmarks.peer_apps DEVICE PORT`.

`/json` is the tutorial app, with pydantic lists. `/npy` is the tuned peer's route.
"""

import io
import sys

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from benchmarks.peer import peer_model


class Inputs(BaseModel):
    x: list[list[float]]


class Body(BaseModel):
    inputs: Inputs


def create_app(device: str) -> FastAPI:
    app, model = FastAPI(), peer_model().to(device)

    @torch.inference_mode()
    def predict(x: torch.Tensor) -> torch.Tensor:
        return model(x[None, None].to(device))[0, 0].cpu()

    @app.post("/json")
    def as_json(body: Body):
        return {"outputs": {"y": predict(torch.tensor(body.inputs.x)).tolist()}}

    @app.post("/npy")
    async def as_npy(request: Request) -> Response:
        x = np.load(io.BytesIO(await request.body()))
        np.save(answer := io.BytesIO(), predict(torch.from_numpy(x)).numpy())
        return Response(answer.getvalue(), media_type="application/x-npy")

    return app


if __name__ == "__main__":
    device, port = sys.argv[1:]
    uvicorn.run(create_app(device), host="127.0.0.1", port=int(port), log_level="warning")
