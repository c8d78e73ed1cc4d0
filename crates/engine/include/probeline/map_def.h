/* A map in the "maps" section, as the kernel's samples and libbpf before 1.0 declared it. */
#pragma once

struct bpf_map_def {
	unsigned int type, key_size, value_size, max_entries, map_flags, inner_map_idx, numa_node;
};
