<clickhouse>
    <!-- Merging twenty batches at once, and not five, rewrites each row fewer times. Needs ClickHouse 26.10. -->
    <merge_tree>
        <merge_selector_small_parts_min_count>20</merge_selector_small_parts_min_count>
        <merge_selector_small_parts_threshold>67108864</merge_selector_small_parts_threshold>
        <merge_selector_small_parts_max_age>60</merge_selector_small_parts_max_age>
    </merge_tree>
    <!-- Merges give way to queries, if the server has CAP_SYS_NICE. -->
    <os_threads_nice_value_merge_mutate>10</os_threads_nice_value_merge_mutate>
</clickhouse>
