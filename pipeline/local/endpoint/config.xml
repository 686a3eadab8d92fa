<clickhouse>
    <timezone>UTC</timezone>
    <logger>
        <level>warning</level>
        <console>1</console>
        <!-- Warnings are rare, and a thread for them would poll all the time. -->
        <async>0</async>
    </logger>
    <!-- chDB's two threads leave merges waiting behind other tables' housekeeping. -->
    <background_schedule_pool_size>16</background_schedule_pool_size>
    <!-- At its usual pace, this check on memory is half of what an idle ClickHouse does. -->
    <memory_worker_period_ms>500</memory_worker_period_ms>
    <merge_tree>
        <!-- A batch's part is then one file to write and to sync, and not a dozen. -->
        <min_bytes_for_full_part_storage>67108864</min_bytes_for_full_part_storage>
        <!-- Merging forty batches at once, and not five, rewrites each row fewer times. -->
        <merge_selector_small_parts_min_count>40</merge_selector_small_parts_min_count>
        <merge_selector_small_parts_threshold>268435456</merge_selector_small_parts_threshold>
        <merge_selector_small_parts_max_age>120</merge_selector_small_parts_max_age>
    </merge_tree>
    <backups>
        <allowed_path>backups</allowed_path>
    </backups>
    <!-- Nothing here can undrop a table, so its disk space is given back at once. -->
    <database_atomic_delay_before_drop_table_sec>0</database_atomic_delay_before_drop_table_sec>
</clickhouse>
