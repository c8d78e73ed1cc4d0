//! The kernel's helpers that generated code calls, or that are looked for in a user's program.

macro_rules! helpers {
    ($($name:ident = $number:literal,)*) => {
        /// A helper, by its name in bpf-helpers(7).
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "the kernel's names can be searched for")]
        pub enum Helper {
            $($name = $number,)*
        }

        impl Helper {
            /// The helper with this number, if it is listed here.
            pub fn from_number(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

helpers! {
    bpf_map_lookup_elem = 1,
    bpf_map_update_elem = 2,
    bpf_map_delete_elem = 3,
    bpf_probe_read = 4,
    bpf_ktime_get_ns = 5,
    bpf_trace_printk = 6,
    bpf_get_smp_processor_id = 8,
    bpf_tail_call = 12,
    bpf_get_current_pid_tgid = 14,
    bpf_get_current_uid_gid = 15,
    bpf_get_current_comm = 16,
    bpf_perf_event_read = 22,
    bpf_perf_event_output = 25,
    bpf_get_stackid = 27,
    bpf_get_current_task = 35,
    bpf_probe_write_user = 36,
    bpf_current_task_under_cgroup = 37,
    bpf_probe_read_str = 45,
    bpf_perf_event_read_value = 55,
    bpf_override_return = 58,
    bpf_get_stack = 67,
    bpf_get_current_cgroup_id = 80,
    bpf_skb_output = 111,
    bpf_probe_read_user = 112,
    bpf_probe_read_kernel = 113,
    bpf_probe_read_user_str = 114,
    bpf_get_ns_current_pid_tgid = 120,
    bpf_xdp_output = 121,
    bpf_get_current_ancestor_cgroup_id = 123,
    bpf_ringbuf_output = 130,
    bpf_ringbuf_reserve = 131,
    bpf_ringbuf_submit = 132,
    bpf_get_task_stack = 141,
    bpf_copy_from_user = 148,
    bpf_task_storage_get = 156,
    bpf_get_current_task_btf = 158,
    bpf_get_func_ip = 173,
    bpf_get_attach_cookie = 174,
    bpf_task_pt_regs = 175,
    bpf_trace_vprintk = 177,
    bpf_get_func_arg = 183,
    bpf_get_func_ret = 184,
    bpf_map_lookup_percpu_elem = 195,
    bpf_ringbuf_reserve_dynptr = 198,
    bpf_ringbuf_submit_dynptr = 199,
    bpf_ringbuf_discard_dynptr = 200,
    bpf_dynptr_write = 202,
}

impl Helper {
    /// Whether a tracing program passes its context as the first argument.
    pub fn takes_context(self) -> bool {
        matches!(
            self,
            Self::bpf_tail_call
                | Self::bpf_perf_event_output
                | Self::bpf_get_stackid
                | Self::bpf_override_return
                | Self::bpf_get_stack
                | Self::bpf_get_func_ip
        )
    }
}
