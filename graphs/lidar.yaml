# Finds obstacles in a bag's point clouds: crop, thin, take the ground away, and group what is left.
version: 1
params:
  bag: {required: true}
  topic: {required: true}        # of type PointCloud2
  min: [-30, -30, -3]            # the box to look in, in metres in the cloud's frame
  max: [30, 30, 3]
  voxel: 0.1                     # metres
  ground: 0.2                    # points this close to the ground are part of it
  tolerance: 0.5                 # the widest gap within one obstacle

nodes:
  lidar:
    uses: bag
    with: {path: "${bag}", topics: {cloud: "${topic}"}}
  near:
    uses: crop_box
    inputs: lidar/cloud
    with: {min: "${min}", max: "${max}"}
  thin:
    uses: voxel_downsample
    inputs: near
    with: {size: "${voxel}"}
  above:
    uses: remove_ground
    inputs: thin
    with: {distance: "${ground}"}
  groups:
    uses: cluster
    inputs: above
    with: {tolerance: "${tolerance}"}

outputs:
  obstacles: groups/objects      # a box for each
  points: groups/points
