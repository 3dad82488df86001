"""Inference: attention reads a short window, but the key/value cache is never trimmed."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

BATCH, WIDTH, WINDOW = 128, 128, 4


class WindowedDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.kv_cache = torch.empty(BATCH, 0, 2 * WIDTH)

    def forward(self, token):
        fresh = self.key_value(token)
        extended = torch.cat([self.kv_cache, fresh], dim=1)  # allocates
        self.kv_cache = extended  # retains
        keys, values = extended[:, -WINDOW:].chunk(2, dim=-1)
        weights = (self.query(token) @ keys.mT / WIDTH**0.5).softmax(dim=-1)
        return weights @ values


decoder = WindowedDecoder().eval()
token = torch.randn(BATCH, 1, WIDTH)

with torch.inference_mode():
    for _ in range(30):
        token = decoder(token)

print("cached positions", decoder.kv_cache.shape[1])
