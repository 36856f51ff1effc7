"""Fields, from a netCDF file.

In climate science a field's principal components are its empirical orthogonal functions, or EOFs.
This example goes from a file to a map of the first. It needs the `xarray` and `plot` extras, and
`pip install eofs netcdf4`.
"""

import numpy as np
import xarray as xr
from eofs.examples import example_data_path

import gpca

# %% Fit the field

# The file is one that the `eofs` package ships: the Pacific's sea-surface temperature anomalies in
# 50 winters. Cells shrink toward the poles, so each is weighted by the square root of its area.

sst = xr.open_dataset(example_data_path("sst_ndjfm_anom.nc"))["sst"]
weights = np.sqrt(np.cos(np.deg2rad(sst.latitude)).clip(0))

eof = gpca.xarray.fit(sst, 3, dim="time", weights=weights)
print(eof.explained_variance_ratio.round(2).values)  # [0.49 0.13 0.07]

# `dim` names the samples, and every other dimension is part of the grid. Land is NaN in every
# winter, so it is left out.

# %% Draw the first EOF

picture = eof.components.sel(component=1).plot(figsize=(8, 3.6), cbar_kwargs={"label": "Weight"})
share = float(eof.explained_variance_ratio[0])
picture.axes.set(title=f"EOF 1 ({share:.0%})", xlabel="Longitude (°E)", ylabel="Latitude (°N)")
picture.axes.set_facecolor("0.7")  # The land.
picture.figure.savefig("sst-eof.png", bbox_inches="tight")

# This is El Niño. Its scores say how strong it was in each winter, and give back its part of the
# field.

scores = eof.transform(sst)
print(scores.dims, scores.sel(component=1).idxmax().dt.year.item())  # ('time', 'component') 1998

el_nino = eof.inverse_transform(scores.sel(component=1))
print(el_nino.shape == sst.shape)  # True
