"""Operations on image tensors: Bayer packing, resampling, tiling and metrics."""
