---
- topology: racks
  block:
    block_sizes: [2]
    blocks:
      - block: b1
        nodes: n[4-5]
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[1-2]
      - {switch: s1, nodes: "n[1-2]"}
      - switch: s2
        nodes: n[3-4]
