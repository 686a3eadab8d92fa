<clickhouse>
    <!-- Needs ClickHouse 26.10. -->
    <merge_tree>
        <!-- A batch's part is then one file to write and to sync, and not a dozen. -->
        <min_bytes_for_full_part_storage>67108864</min_bytes_for_full_part_storage>
        <!-- Merging forty batches at once, and not five, rewrites each row fewer times. -->
        <merge_selector_small_parts_min_count>40</merge_selector_small_parts_min_count>
        <merge_selector_small_parts_threshold>268435456</merge_selector_small_parts_threshold>
        <merge_selector_small_parts_max_age>120</merge_selector_small_parts_max_age>
    </merge_tree>
    <!-- Merges give way to queries, if the server has CAP_SYS_NICE. -->
    <os_threads_nice_value_merge_mutate>10</os_threads_nice_value_merge_mutate>
</clickhouse>
