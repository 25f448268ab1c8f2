name: napari-unrolled-cs
display_name: Unrolled CS
visibility: public
categories: [Image Processing, IO]
contributions:
  commands:
    - id: napari-unrolled-cs.read
      title: Open a measurement or a result
      python_name: napari_unrolled_cs.gui.reader:get_reader
    - id: napari-unrolled-cs.write
      title: Save a measurement or a result
      python_name: napari_unrolled_cs.gui.writer:write_layer
    - id: napari-unrolled-cs.ufc_net
      title: UFC-Net
      python_name: napari_unrolled_cs.gui.widgets.method:UfcNetWidget
    - id: napari-unrolled-cs.dpu
      title: DPU
      python_name: napari_unrolled_cs.gui.widgets.method:DpuWidget
    - id: napari-unrolled-cs.guided_deep_decoder
      title: Guided deep decoder
      python_name: napari_unrolled_cs.gui.widgets.method:GuidedDeepDecoderWidget
    - id: napari-unrolled-cs.neumann
      title: Neumann network
      python_name: napari_unrolled_cs.gui.widgets.method:NeumannWidget
    - id: napari-unrolled-cs.unrolled_rl
      title: Unrolled Richardson-Lucy
      python_name: napari_unrolled_cs.gui.widgets.method:UnrolledRlWidget
    - id: napari-unrolled-cs.richardson_lucy
      title: Richardson-Lucy
      python_name: napari_unrolled_cs.gui.widgets.method:RichardsonLucyWidget
    - id: napari-unrolled-cs.spline_pnp
      title: Spline PnP
      python_name: napari_unrolled_cs.gui.widgets.method:SplinePnpWidget
    - id: napari-unrolled-cs.adaptive_basis
      title: Adaptive basis
      python_name: napari_unrolled_cs.gui.widgets.method:AdaptiveBasisWidget
    - id: napari-unrolled-cs.gap_tv
      title: GAP-TV
      python_name: napari_unrolled_cs.gui.widgets.method:GapTvWidget
    - id: napari-unrolled-cs.twist
      title: TwIST
      python_name: napari_unrolled_cs.gui.widgets.method:TwistWidget
    - id: napari-unrolled-cs.fpc
      title: Wavelet FPC
      python_name: napari_unrolled_cs.gui.widgets.method:FpcWidget
    - id: napari-unrolled-cs.linear
      title: Linear estimate
      python_name: napari_unrolled_cs.gui.widgets.method:LinearWidget
    - id: napari-unrolled-cs.compare
      title: Compare
      python_name: napari_unrolled_cs.gui.widgets.compare:CompareWidget
    - id: napari-unrolled-cs.train
      title: Train
      python_name: napari_unrolled_cs.gui.widgets.train:TrainWidget
    - id: napari-unrolled-cs.simulate
      title: Simulate
      python_name: napari_unrolled_cs.gui.widgets.simulate:SimulateWidget
    - id: napari-unrolled-cs.import
      title: Import
      python_name: napari_unrolled_cs.gui.widgets.importer:ImportWidget
    - id: napari-unrolled-cs.batch
      title: Batch
      python_name: napari_unrolled_cs.gui.widgets.batch:BatchWidget
    - id: napari-unrolled-cs.sample_camera
      title: Camera sample
      python_name: napari_unrolled_cs.gui.sample_data:load_camera
    - id: napari-unrolled-cs.sample_astronaut
      title: Astronaut sample
      python_name: napari_unrolled_cs.gui.sample_data:load_astronaut
    - id: napari-unrolled-cs.sample_cell
      title: Cell sample
      python_name: napari_unrolled_cs.gui.sample_data:load_cell
    - id: napari-unrolled-cs.spectrum
      title: Spectrum
      python_name: napari_unrolled_cs.gui.widgets.spectrum:SpectrumWidget
    - id: napari-unrolled-cs.sample_snapshot
      title: Snapshot sample
      python_name: napari_unrolled_cs.gui.sample_data:load_snapshot
    - id: napari-unrolled-cs.sample_scene1
      title: Scene1 sample
      python_name: napari_unrolled_cs.gui.sample_data:load_scene1
    - id: napari-unrolled-cs.sample_scene2
      title: Scene2 sample
      python_name: napari_unrolled_cs.gui.sample_data:load_scene2
    - id: napari-unrolled-cs.sample_scene3
      title: Scene3 sample
      python_name: napari_unrolled_cs.gui.sample_data:load_scene3
    - id: napari-unrolled-cs.sample_phantom
      title: Phantom sample
      python_name: napari_unrolled_cs.gui.sample_data:load_phantom
    - id: napari-unrolled-cs.sample_brain
      title: Brain sample
      python_name: napari_unrolled_cs.gui.sample_data:load_brain
    - id: napari-unrolled-cs.sample_pair
      title: Pair sample
      python_name: napari_unrolled_cs.gui.sample_data:load_pair
    - id: napari-unrolled-cs.sample_blur
      title: Blur sample
      python_name: napari_unrolled_cs.gui.sample_data:load_blur
    - id: napari-unrolled-cs.sample_fluorescence
      title: Fluorescence sample
      python_name: napari_unrolled_cs.gui.sample_data:load_fluorescence
  readers:
    # Not .npy or .tif: claiming those would add a chooser to every such file that users open.
    - command: napari-unrolled-cs.read
      filename_patterns: ["*.ucs", "*.mat", "*.cfl", "*.mrd", "*.h5", "*.hdf5"]
      accepts_directories: false
  writers:
    - command: napari-unrolled-cs.write
      # For a path without a suffix, napari takes the writer with the fewest layer types, and ties go
      # by registration order. The optional type ranks this one after napari's own image writer.
      layer_types: [image, "tracks?"]
      filename_extensions: [.ucs]
      display_name: Unrolled CS
  widgets:
    - command: napari-unrolled-cs.ufc_net
      display_name: UFC-Net
    - command: napari-unrolled-cs.dpu
      display_name: DPU
    - command: napari-unrolled-cs.guided_deep_decoder
      display_name: Guided deep decoder
    - command: napari-unrolled-cs.neumann
      display_name: Neumann network
    - command: napari-unrolled-cs.unrolled_rl
      display_name: Unrolled Richardson-Lucy
    - command: napari-unrolled-cs.richardson_lucy
      display_name: Richardson-Lucy
    - command: napari-unrolled-cs.spline_pnp
      display_name: Spline PnP
    - command: napari-unrolled-cs.adaptive_basis
      display_name: Adaptive basis
    - command: napari-unrolled-cs.gap_tv
      display_name: GAP-TV
    - command: napari-unrolled-cs.twist
      display_name: TwIST
    - command: napari-unrolled-cs.fpc
      display_name: Wavelet FPC
    - command: napari-unrolled-cs.linear
      display_name: Linear estimate
    - command: napari-unrolled-cs.import
      display_name: Import
    - command: napari-unrolled-cs.batch
      display_name: Batch
    - command: napari-unrolled-cs.compare
      display_name: Compare
    - command: napari-unrolled-cs.train
      display_name: Train
    - command: napari-unrolled-cs.simulate
      display_name: Simulate
    - command: napari-unrolled-cs.spectrum
      display_name: Spectrum
  sample_data:
    - command: napari-unrolled-cs.sample_camera
      key: camera
      display_name: Camera, learned matrix at 10%
    - command: napari-unrolled-cs.sample_astronaut
      key: astronaut
      display_name: Astronaut in colour, Gaussian matrix at 20%
    - command: napari-unrolled-cs.sample_cell
      key: cell
      display_name: Cell, noisy single-pixel camera at 15%
    - command: napari-unrolled-cs.sample_snapshot
      key: snapshot
      display_name: Astronaut, simulated coded snapshot
    - command: napari-unrolled-cs.sample_scene1
      key: scene1
      display_name: Real coded snapshot 1 (download)
    - command: napari-unrolled-cs.sample_scene2
      key: scene2
      display_name: Real coded snapshot 2 (download)
    - command: napari-unrolled-cs.sample_scene3
      key: scene3
      display_name: Real coded snapshot 3 (download)
    - command: napari-unrolled-cs.sample_phantom
      key: phantom
      display_name: Phantom, simulated 8-coil MRI
    - command: napari-unrolled-cs.sample_brain
      key: brain
      display_name: Real 8-coil brain MRI at 12% (download)
    - command: napari-unrolled-cs.sample_pair
      key: pair
      display_name: Astronaut, coarse colours with a sharp guide
    - command: napari-unrolled-cs.sample_blur
      key: blur
      display_name: Camera, blurred and noisy
    - command: napari-unrolled-cs.sample_fluorescence
      key: fluorescence
      display_name: Cell, simulated two-channel widefield z-stack
